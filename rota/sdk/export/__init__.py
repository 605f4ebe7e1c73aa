"""`rota export`: fetch the history's tables from a gateway, and keep a folder of Parquet or CSV files up to date.

Only `parquet` imports pyarrow, and it is imported only for that format.
"""
