"""The linear SVM by an interior-point method in float32, with one subset in each lane."""
