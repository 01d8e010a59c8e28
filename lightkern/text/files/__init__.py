"""Read texts and labels from files, as a stream of batches.

`reader` is the way in. `formats` turns a file into a `table`, with `delimited`, `json_lines` or `binary`.
`header` and `columns` work out the layout from the table's first rows, and `labels` reads the label cells.
"""
