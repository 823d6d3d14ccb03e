"""`tf.math.special`: Bessel functions, and integrals with no closed form. They need SciPy."""

from thinflow.api._publishing import publish as _publish
from thinflow.core.roles import Role as _Role
from thinflow.ops.functions.arithmetic import unary_function as _function

bessel_i0 = _function("bessel_i0", "BesselI0", "The modified Bessel function I of order 0")
bessel_i1 = _function("bessel_i1", "BesselI1", "The modified Bessel function I of order 1")
bessel_i0e = _function(
    "bessel_i0e", "BesselI0e", "`exp(-abs(x)) * bessel_i0(x)`", _Role.STORED_VALUES
)
bessel_i1e = _function(
    "bessel_i1e", "BesselI1e", "`exp(-abs(x)) * bessel_i1(x)`", _Role.STORED_VALUES
)
bessel_j0 = _function("bessel_j0", "BesselJ0", "The Bessel function J of order 0")
bessel_j1 = _function("bessel_j1", "BesselJ1", "The Bessel function J of order 1")
bessel_k0 = _function("bessel_k0", "BesselK0", "The modified Bessel function K of order 0")
bessel_k1 = _function("bessel_k1", "BesselK1", "The modified Bessel function K of order 1")
bessel_k0e = _function("bessel_k0e", "BesselK0e", "`exp(x) * bessel_k0(x)`")
bessel_k1e = _function("bessel_k1e", "BesselK1e", "`exp(x) * bessel_k1(x)`")
bessel_y0 = _function("bessel_y0", "BesselY0", "The Bessel function Y of order 0")
bessel_y1 = _function("bessel_y1", "BesselY1", "The Bessel function Y of order 1")
dawsn = _function("dawsn", "Dawsn", "Dawson's integral")
expint = _function("expint", "Expint", "The exponential integral Ei")
fresnel_cos = _function("fresnel_cos", "FresnelCos", "Fresnel's cosine integral")
fresnel_sin = _function("fresnel_sin", "FresnelSin", "Fresnel's sine integral")
spence = _function("spence", "Spence", "Spence's integral, the dilogarithm of `1 - x`")

_publish(globals())
