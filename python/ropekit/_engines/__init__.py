"""What the plug-ins for vLLM and SGLang share. Nothing here imports an engine.

An engine's attention module projects its input, normalises and rotates, attends, and projects the result. So
one `forward` can serve every family, with one fused call in the middle. A module gets that `forward` only if
it then does what its own code does.

    model    goes through a loaded model, and reports what became of its layers
    forward  that one `forward`, and what it needs from an engine
    step     the fused call of one layer, and the forms of it that a module might mean
    proof    runs a module's own code and ours on a few tokens, and finds the form that matches
    tables   the engine's table of cosines and sines, and its exact values; `transformers_tables` is the
             same for a model that runs on transformers' code
"""
