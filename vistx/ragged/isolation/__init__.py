"""Run the user's model without leaving a change in it.

A forward pass may update buffers, append to lists and draw random numbers. Three modules protect
against the first two, and differ in what they cost and in what they cover:

- `snapshot` is for the **real** forward pass, whose changes are kept unless it is abandoned half
  way. `vistx.exact` takes a snapshot before each batched pass, so it must be quick, and covers only
  the layers' own attributes and buffers.
- `rollback` is for a run that the user **did not ask for**, such as a *trial* of the model on
  noise. It always undoes the run, also in the lists, closures and globals that the model and its
  hooks refer to. It has to search for these objects, which would be too slow for every call.
- `copies` is for a run that **changes the weights** or needs them on another device. A copy still
  shares closures and globals with the model, so a trial is rolled back as well.

`draws` replaces random values by constants, so that two runs can be compared.
"""
