"""The parts of `ropekit.transformers`.

transformers has no hook for a rotation, but its models share a shape. A rotary module turns position ids into
tables of cosines and sines, and each attention layer rotates by the tables that it is handed. So the patch
is on the rotary module. It runs its stock code, and returns the same tables without their rounding errors.

    angles      a rotation, and its tables
    rotary      reads a rotation from a rotary module
    following   what a patched rotary module does on each call
    classes     gives a rotary module another `forward`, and hands a layer with a QK norm to `_fusion`
    functions   finds the pairing of a model's layers, which a Rope that the user chose must share
    saving      keeps a model's config true to such a Rope
    format1     runs the models that were pickled in format 1

A capture takes the place of the attention function, where Q and K are final, and turns them back.

    attending   runs a model with its attention handed to us
    describing  finds a layer's Rope and window, and checks them against the model's own weights
    capturing   the two short probes, the pass over the text, and the losses

An extension is a patch whose rotation depends on each sequence's length, with hooks that see the cache.

    cached_keys finds the rotated keys in a cache, and converts them
    extending   chooses each sequence's rotation, and keeps its cached keys in step

A pickled patched model holds the name of `classes.blank`, which checks its format, and the names and fields
of Follower, Reading, Rotation, Layout, Form and CheckedSave. An extended one adds Extension, Schedule,
Place and KeptCache, and a cache that it has filled holds a History.
"""
