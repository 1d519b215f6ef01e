"""The default back end: a helper process that stops each traced thread before and after every call.

The helper starts for every check and has no site-packages, so these modules import next to nothing.
"""
