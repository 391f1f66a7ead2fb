"""Find the transform pipelines in Python source code, without executing it.

The entry point is `vistx.parse_python`, a small *abstract interpreter*. It follows the syntax tree
statement by statement as Python would, but imports nothing, and follows the script's functions
without executing them, so the script may be untrusted. Numbers, strings, lists and dicts are
evaluated as usual. Other values are objects from the module `values`, chiefly these two:

- A `CatalogCall` is a call such as `T.Resize(256)`. The *catalog*, in `vistx.steps.catalog`, is the
  table of the transform classes that vistx can construct, with names such as "v1.Resize".
- An `Unknown` is a value that the source does not determine.

For example, let `source` be this script:

    1  from torchvision import transforms as T
    2  steps = [T.Resize(2 * 128), T.CenterCrop(args.size)]
    3  if args.flip:
    4      steps.append(T.RandomHorizontalFlip())
    5  train = T.Compose(steps)

Line by line:

1. The import binds `T` to an Unknown that remembers the path "torchvision.transforms".
2. `T.Resize` extends that path, which leads to the catalog's "v1.Resize", and `2 * 128` is 256.
   Nothing defines `args`, so `args.size` is an Unknown. `steps` is a list of two CatalogCalls.
3. The condition is unknown and its branch constructs a transform, so both outcomes are explored.
   One pass over the script assumes that it is true, and a second pass that it is false.
4. The first pass appends a third CatalogCall to the list.
5. The Compose is a CatalogCall that contains the list. The assignment names it "train".

`parse_python(source)` returns a pipeline for each outcome (the reprs are shortened):

    {
        "train (if args.flip)": Pipeline(Step("v1.Resize"), crop, Step("v1.RandomHorizontalFlip")),
        "train (if not args.flip)": Pipeline(Step("v1.Resize"), crop),
    }

Here `crop` is `CustomStep(code="T.CenterCrop(args.size)", needs=("args.size",))`, a placeholder
that cannot run. A name such as "args.size", whose value the caller must supply, is called a
*field*. `parse_python(source, values={"args.size": 224, "args.flip": False})` returns:

    {"train": Pipeline(Step("v1.Resize"), Step("v1.CenterCrop"))}

The modules, in the order of the work:

    parse         the entry point, which runs the passes and names the pipelines
    text          from pasted text to a syntax tree
    script        what all passes share: the tree, the caller's values and the budget of work
    values        Unknown, CatalogCall and the other values of an expression
    expressions   the interpreter, part 1: the value of an expression
    calls         the interpreter, part 2: calls, including calls of the script's functions
    statements    the interpreter, part 3: assignments, branches, loops and definitions
    arithmetic    the operators, functions and methods that are really computed
    conditions    which outcome a pass assumes for an unknown condition
    options       the defaults of the script's argparse options
    names         from a dotted name to a catalog entry or a constant
    transforms    the transforms that a pass has seen, with their names
    steps         from a CatalogCall to a checked Step
    roles         what a pipeline takes as input, and what it is for
    loading       how the script loads its image files

Parsing cannot follow every script. `vistx.watch` runs the real dataset instead.
"""
