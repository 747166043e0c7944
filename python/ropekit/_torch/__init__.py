"""Everything that depends on how torch works inside. Importing this package alone does nothing.

- `schema` turns an operation's table into an op's schema.
- `ops` registers the ops, with their kernels and fake kernels, and `gradients` gives them their gradients.
- `capturable` is how traced code names a Rope, and `writes` is how it writes in place.
- `library` is how a call reaches its op, and `outputs` checks an `out=` that has a gradient.
- `norms` reads torch's own norm modules.
- `decomposing` replaces the ops in an exported program, by the standard operators of `formula`.
- `internals` and `compiler_internals` are the only modules that use torch's private names.
"""
