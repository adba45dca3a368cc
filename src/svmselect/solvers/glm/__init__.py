"""Penalised logistic and Cox regression by Newton's method, with one subset in each SIMD lane."""
