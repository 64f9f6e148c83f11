"""How results are shown: findings, tables, plots and the HTML page. It decides nothing."""
