"""Samples a normal distribution by Hamiltonian Monte Carlo, with TensorFlow Probability."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

target = tfp.distributions.Normal(3.0, 0.5)
kernel = tfp.mcmc.HamiltonianMonteCarlo(target.log_prob, step_size=0.2, num_leapfrog_steps=4)


@tf.function
def sample():
    return tfp.mcmc.sample_chain(
        500, tf.zeros([8]), kernel=kernel, num_burnin_steps=100, trace_fn=None, seed=[1, 2]
    )


draws = sample().numpy()
np.testing.assert_allclose([draws.mean(), draws.std()], [3.0, 0.5], atol=0.05)
print(f"The draws have mean {draws.mean():.2f} and deviation {draws.std():.2f}.")
