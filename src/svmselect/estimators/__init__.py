"""scikit-learn adapters over the pipeline."""
