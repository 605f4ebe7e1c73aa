"""The Faust apps. No other package imports Faust."""
