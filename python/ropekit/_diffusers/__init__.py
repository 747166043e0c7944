"""The parts of `ropekit.diffusers`.

- `streams` normalises and rotates the Q and K of text and image, and joins them.
- `processors` has an attention processor for each model, which uses `streams`.
- `stock_code` notices when a function that a processor stands in for has been replaced.
- `families` says where each model's rotating layers are, and in what form their angles arrive.
- `proof` compares a processor with the stock one that it would replace.
"""
