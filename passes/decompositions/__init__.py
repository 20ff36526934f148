"""Decompositions, one module for each op family."""

# Families that few models need. To save start-up time, each is imported only for an op whose name, without its
# overload, contains one of these words.
RARE_FAMILIES = {
    "bessel_functions": "i0 i1 bessel airy",
    "error_functions": "erfc erfinv ndtr",
    "fourier": "fft stft",
    "gamma_functions": "gamma psi zeta",
    "histograms": "hist bincount segment",
    "linear_systems": "linalg_ cholesky det inverse lu_solve lu_unpack lu_with solve",
    "losses": "loss entropy kl_div",
    "matrix_functions": "linalg_ matrix_ nuclear pinverse svd",
    "order_statistics": "unique median mode quantile",
    "orthogonal_polynomials": "polynomial",
    "random_numbers": "rand bernoulli cauchy exponential geometric normal multinomial rrelu",
    "reflections": "qr householder",
    "scans": "cummax cummin cumprod logcumsumexp",
    "sequence_losses": "ctc",
    "symmetric_systems": "ldl",
    "vectors": "corrcoef cov cross trap vander vecdot",
}
