"""Sending notifications to channels, and noticing the two things that no fact announces: deadlines and problems.

What waits for each channel is part of the live state: see `rota.projections.apply.notifications`. It may import
`readers`, `gateway` and all below them. Only `apprise_process` imports Apprise, in a process of its own.
"""
