"""Read texts and labels from files, as a stream of batches.

`reader` is the way in. `formats` turns a file into a `table`, with `lines` and `delimited` for the text formats.
`header` and `columns` work out the layout from the table's first rows, and `labels` reads the label cells.
"""
