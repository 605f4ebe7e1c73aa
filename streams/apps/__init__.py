"""The Faust apps: one elects the leader and brings it its inputs, and one folds the nodes' readings.

No other package imports Faust. It may import `leadership` and `kafka`.
"""
