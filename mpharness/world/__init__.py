"""The processes of a job: MPI start-up, placement, the barrier and the cross-process reduction."""
