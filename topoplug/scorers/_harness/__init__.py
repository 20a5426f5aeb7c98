"""Loads the code of a reply and runs a task's tests on it.

These modules run in the sandbox, and so does all parsing of a reply. They import only the standard library and each
other. They take library functions by name, before the solution has a chance to replace them.
"""
