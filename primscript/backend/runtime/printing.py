"""How `print` in a kernel spells its values, in the interpreter and in compiled code alike."""

# `printf` formats, by a float's bits. Each has the digits that its type gets right.
FLOAT_FORMATS = {16: "%.4g", 32: "%.7g", 64: "%.16g"}
