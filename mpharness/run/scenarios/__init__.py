"""Running a scenario, by putting its parts together. `spec.scenarios` says which parts each has.

Every process runs every case. A part puts whatever it makes on `context.resources`, which releases it.
"""

from mpharness.run.context import CaseContext
from mpharness.run.scenarios.barrier import check_barrier
from mpharness.run.scenarios.communicators import COMMUNICATORS, first_of_all
from mpharness.run.scenarios.disturbances import DISTURBANCES
from mpharness.run.scenarios.issuers import ISSUERS
from mpharness.run.scenarios.memories import MEMORIES
from mpharness.run.scenarios.observers import OBSERVERS
from mpharness.run.trial import Trial
from mpharness.spec.cases import PLAIN
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.data import BY_ORDER
from mpharness.spec.errors import Unsupported
from mpharness.spec.scenarios import SCENARIOS


def run_scenario(context: CaseContext) -> None:
    """Fill, issue and check a case's calls, round after round, as its scenario says."""
    case = context.case
    if not (case.ranks or case.topology):
        _run(context)
        return
    declined = None
    try:
        _run(context)
    except Unsupported as error:  # A rank that has no part in the call does not hear of this.
        declined = str(error)
    if reason := first_of_all(context.harness, declined):
        raise Unsupported(reason)


def _run(context: CaseContext) -> None:
    case = context.case
    synchronizes = COLLECTIVES[case.collective].synchronizes
    if case.scenario == PLAIN and not synchronizes:  # The default parts would come to no more than this.
        Trial(context, context.comm, (case,)).run()
        if case.data in BY_ORDER and case.placement == "inplace":
            # That call had plain numbers in half its columns, to show an unwritten output. This one has none.
            Trial(context, context.comm, (case,), data_of=(case._replace(placement="outofplace"),)).run(1)
        return

    scenario = SCENARIOS[case.scenario]
    workloads = COMMUNICATORS[scenario.communicator](context, scenario)
    workloads = [MEMORIES[scenario.memory](context, workload) for workload in workloads]
    issuer = ISSUERS[scenario.issue](context, workloads, scenario.variant)
    if synchronizes:
        for _ in range(scenario.rounds_of(case)):
            check_barrier(context, issuer)
        return
    disturbance = DISTURBANCES[scenario.disturbance](context)
    observer = OBSERVERS[scenario.observe](context)

    for number in range(scenario.rounds_of(case)):
        issuer.begin_round(number)
        disturbance.before_fill(number)
        issuer.fill(number if scenario.fresh_data else 0)
        disturbance.before_calls(number)
        issuer.issue()
        issuer.check()
        observer.after_round(issuer.trials)
    observer.conclude()
