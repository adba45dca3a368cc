"""The SVM learner: linear and Gaussian kernels."""
