"""Reports. Each explainer yields `blocks`, which `text`, `page` and `trace` render."""
