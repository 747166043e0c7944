"""Fuses the QK norm and the rotation inside another library's attention layers, which keep their own code.

A layer's calls of its norms and of its rotating function are put off until other code needs their result.
By then both are known, so one kernel call does them. What each of them does is found by probing it, and
whatever fails a probe runs as it always did. Nothing here knows a model or a library.

    classes     moves a layer to a subclass, whose methods are the rewritten ones
    source      takes a function to its syntax tree and back
    rewriting   sends a method's norms and rotations through Steps
    effects     knows which other calls cannot write a tensor
    steps       puts those calls off, along with the views, casts and concatenations between them
    parts       describes what has been put off
    kernel      computes it
    norms       probes a norm module
    rotations   probes a rotating function
    tables      gets the kernel's table from such a function
    probing     keeps a probe apart from the caller, and remembers its answer

torch.compile traces the modules from `steps` on, but for the probes, so they keep to Python that it follows.
A pickled model holds the name of `classes.blank`, which checks its format.
"""
