"""The Faust apps: one elects the leader and delivers its inputs, and one folds the nodes' resource samples.

No other package imports Faust. It may import `leadership` and `kafka`.
"""
