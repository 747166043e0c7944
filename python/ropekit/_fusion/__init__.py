"""Fuses the QK norm and the rotation inside another library's attention layers, which keep their own code.

A layer's calls of its norms and of its rotating function are put off until other code needs their result.
By then both are known, so one kernel call does them. What each of them does is found by probing it, and
whatever fails a probe runs as it always did. Nothing here knows a model or a library.

    classes     moves a layer to a subclass, whose methods are the rewritten ones
    rewriting   compiles a method again, with those calls going through Steps
    steps       puts the calls off, along with the views, casts and concatenations between them
    norms       probes a norm module
    rotations   probes a rotating function, and gets a table from it
    probing     keeps a probe apart from the caller, and remembers its answer
    parts       calls the kernel

torch.compile traces `steps`, `parts` and the ends of the probes, so they keep to the Python that it follows.
A pickled model holds the name of `classes.blank`, which checks its format.
"""
