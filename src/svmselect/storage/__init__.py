"""Results directories, journals and the stored names of classes and fields."""
