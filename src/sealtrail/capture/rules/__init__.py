"""What a secret looks like. Each module holds one kind of evidence, as a table where it can.

| module | a secret is known by |
|---|---|
| `names` | the name that it goes by; the others ask it |
| `assignments` | such a name before it, in text |
| `blocks` | the lines around it: YAML blocks, private keys |
| `commands` | the program that it is passed to |
| `nearby` | a hint of such a name, or one a little apart, and a value that looks the part |
| `shapes` | its own form, or a fixed phrase before it |
| `structure` | the keys and items beside it, in a mapping or a list |

`matching` runs them. `values` says where a secret ends and what only stands in for one, and
`language` what is only prose or code about one.
"""
