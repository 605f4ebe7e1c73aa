"""Reading what is too large to answer at once: logs, resource series and streams of files.

Routes and sockets share these. It may import `gateway` and all below it.
"""
