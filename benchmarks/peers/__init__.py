"""Rota beside Celery and Dask."""
