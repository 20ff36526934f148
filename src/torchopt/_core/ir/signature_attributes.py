"""The attributes with which a function says how it is called. `docs/frontend.md` describes each."""

ARGUMENTS, RESULTS = "torchopt.arguments", "torchopt.results"  # their nesting, as a Python literal of flat positions
PARAMETERS, RESULT_NAMES = "torchopt.parameters", "torchopt.result_names"
CONSTANTS = "torchopt.constants"  # the values of the arguments that were compiled in
MUTATED_INPUTS = "torchopt.mutated_inputs"  # the arguments whose new values follow the results
RETURNED_INPUTS = "torchopt.returned_inputs"  # pairs of a written argument and the result that is its new value
STATE, INITIAL_STATE = "torchopt.state", "initial_state"
SEED = "torchopt.seed"  # the name of the state from which random ops draw

# A backend adds these, for what its types and ops cannot say.
DTYPES = "torchopt.dtypes"
UNSIGNED_RESULTS = "torchopt.unsigned_results"
SIZE_CHECKS = "torchopt.size_checks"
