"""The runtime's public names. Programs rely on them, so one is added on purpose and none is removed."""

import types

import dynamold as dm

NAMES = """
    Adam BuildError Cosine DataError DeclarationError DeltaBarDelta Derivatives DivergenceError DynamoldError End
    AccuracyWarning LBFGS LevenbergMarquardt LogUniform Categorical Laplace LogNormal NegativeBinomial Poisson
    Cauchy Gamma LogLaplace Rayleigh sample DynamoldWarning expm1 exprel log1p
    Exponential Fit Model Network Normal Run SGD Steps Sweep Trials Uniform UnsettledError analysis clusters elman
    delay errors export frozen grad identity jordan load logistic named
    over_time relu sequence_trials softplus sum sweep t train
    ties train_many unit as_jax as_torch read_sbml read_petab at_trigger
"""


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_package_shows_its_own_names_alone():
    assert public(dir(dm)) == set(NAMES.split())
    for name in public(vars(dm)) - set(NAMES.split()):
        assert isinstance(vars(dm)[name], types.ModuleType)
        assert vars(dm)[name].__name__ == f"dynamold.{name}"


def test_results_show_their_documented_names_alone(xor_model, xor_trials):
    sweep = dm.sweep(xor_model, xor_trials, epochs=0)
    run = xor_model.simulate(sweep.fit(0).params, xor_trials)
    for thing, names in [
        (xor_model, "name discrete solver substeps dtype variables network source init select weights simulate "
                    "loss loss_and_grad objective jacobian vjp sensitivities"),
        (xor_trials, "count samples times lengths labels data clamp start end step_distance by t0 equilibrate "
                     "read replace"),
        (run, "t a d out final lengths ended steps events labels seed outputs to_frame to_csv"),
        (sweep.fit(0), "model params losses epochs status met improving validation failure seed optimizer trials "
                       "labels save to_frame to_csv step_error new_subjects replicate"),
        (sweep, "table fit reused to_csv"),
        (dm.SGD(), "rate momentum clip schedule"),
        (dm.Adam(), "rate beta1 beta2 epsilon clip schedule"),
        (dm.DeltaBarDelta(), "rate kappa phi theta clip schedule"),
        (dm.LBFGS(), "tolerance history"),
        (dm.LevenbergMarquardt(), "tolerance"),
        (dm.Cosine(), "final warmup"),
        (dm.Exponential(1), "half_life"),
        (dm.Steps([]), "at factor"),
        (dm.End(time=1), "settled time distance error"),
    ]:  # fmt: skip
        assert public(dir(thing)) == set(names.split())
