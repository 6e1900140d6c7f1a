"""The stated limits on DICOM input. Each lies above real use, and this module imports nothing."""

# Rows or columns of a slice. Ultra-high-resolution scanners reach 2,048.
MAX_MATRIX = 4096
# Slices of a series, and so frames of an instance. Head to toe at 0.4 mm is 5,000.
MAX_SLICES = 10_000
# Voxels of a series, and so of an instance: 8,192 slices of 512 x 512, or 2,048 of 1,024 x 1,024.
MAX_VOXELS = 2**31
# All of an instance but its pixels. That of 10,000 enhanced frames is about 20 MB.
MAX_HEADER_BYTES = 2**26
# An instance once it is inflated or decoded: its voxels at 16 bits, and its header.
MAX_DECODED_BYTES = 2 * MAX_VOXELS + MAX_HEADER_BYTES
# A scan from feet to head, front to back and side to side. Tables travel 2 m, and bores are 0.9 m.
MAX_EXTENT_MM = (3000, 1500, 1500)
# Clinical scanners reach 0.05 mm.
MIN_PIXEL_MM = 0.01
# Sequences within sequences. Enhanced CT needs 5, and a dose report about 8.
MAX_NESTING = 32
