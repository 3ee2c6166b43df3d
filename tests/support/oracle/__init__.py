"""An oracle that shares nothing with the compiler: a kernel's own text, run as plain Python.

program      a kernel's text and its inputs, as data
draft        writing a program: arrays, sizes, loops
expressions  random expressions and conditions
families     the kinds of kernel, and `generate(seed)`
plain        running the text as Python on NumPy scalars
compare      the verdict on one program
workers      the same in another process, which may crash
faults       shrinking a fault, and saving it as a script
"""
