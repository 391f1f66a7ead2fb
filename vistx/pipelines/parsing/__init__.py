"""This package finds the pipelines in Python text, without executing any of it.

It is a small *abstract interpreter*. It follows the syntax tree statement by statement as Python
would, but computes with descriptions in place of real objects. Numbers, strings, lists and dicts
stand for themselves. A call of a known transform becomes a `CatalogCall`, and whatever the text
does not determine becomes an `Unknown`. Nothing is imported, and no function of the text's is
really called, so the text may be a stranger's.

Take this script:

    1  from torchvision import transforms as T
    2  steps = [T.Resize(2 * 128), T.CenterCrop(args.size)]
    3  if args.flip:
    4      steps.append(T.RandomHorizontalFlip())
    5  train = T.Compose(steps)

1. The import binds `T` to an Unknown that remembers the path "torchvision.transforms".
2. `T.Resize` extends that path, which leads to the catalog's "v1.Resize", and `2 * 128` is 256.
   Nothing defines `args`, so `args.size` is an Unknown. `steps` is a list of two CatalogCalls.
3. The condition is unknown and its branch makes a step. So it is *decided*: this pass over the
   text takes it to be true, and a second pass takes it to be false.
4. The first pass appends a third CatalogCall to the list.
5. The Compose is a CatalogCall that holds the list. The assignment names it "train".

The result is two pipelines, "train (if args.flip)" and "train (if not args.flip)". In both, the
CenterCrop is only text, and "args.size" is a *field*: a name whose value the caller must give. With
`values={"args.size": 224, "args.flip": False}` the result is "train" alone, with two real steps.

The modules, in the order of the work:

    parse         the entry point, which runs the passes and names the pipelines
    text          from pasted text to a syntax tree
    script        what all passes share: the tree, the caller's values and the budget of work
    values        Unknown, CatalogCall and the other things that an expression can stand for
    expressions   the interpreter, part 1: the value of an expression
    calls         the interpreter, part 2: calls, with those of the script's own functions
    statements    the interpreter, part 3: assignments, branches, loops and definitions
    arithmetic    the operators, functions and methods that are really computed
    conditions    which unknown conditions are decided, and which way
    options       the defaults of the script's argparse options
    names         from a dotted name to a catalog entry or a constant
    transforms    the transforms that a pass has seen, with their names
    steps         from a CatalogCall to a checked Step
    roles         what a pipeline takes as input, and what it is for
    loading       how the script reads its image files

Reading cannot follow everything, and is not meant to. `vistx.watch` runs the real dataset.
"""
