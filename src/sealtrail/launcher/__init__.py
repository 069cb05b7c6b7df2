"""`sealtrail run`: governs the frameworks in a program and its children, with no edit.

`parent` starts the command. `startup` runs first in each Python below it, and waits for a
framework to be imported. `child` then installs that framework's adapter.
"""
