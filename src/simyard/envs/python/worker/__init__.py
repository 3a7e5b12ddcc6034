"""The code that creates and steps Python envs, in simyard's process or in a worker process.

A server's operator chooses a worker's interpreter, so this package requires only Python 3.8 and
NumPy. It imports nothing from simyard, and recognizes third-party envs and spaces by duck typing.
"""
