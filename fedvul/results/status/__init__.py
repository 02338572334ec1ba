"""A status says how a server or a site stands. It needs neither torch nor gRPC.

`stored` is the file that a running party rewrites, `reading` judges a folder by it, and `wording` and `prometheus`
present it. `sent` reads a site's log of what it has sent.
"""
