# The priors, which are added once for each batch. Each form of prior is a job with a trial for each of its values.


cdef inline bint has_priors(Job* job) noexcept nogil:
    return job.bound.priors != NULL and (job.task == SCORE or wants_gradient(job))


cdef int64_t lay_out_prior(const Job* prior, Job* own, Worker* w, char* memory) noexcept nogil:
    """Make a copy of the job that one thread can run by itself, and return the bytes that it needs."""
    cdef int64_t size = 0
    own[0] = prior[0]
    own.bound.priors = NULL
    own.ensemble.states = <char*>reserve(memory, &size, own.ensemble.state_size * real_size(own))
    own.results.scores = <Score*>reserve(memory, &size, sizeof(Score))
    own.results.gradients = <double*>reserve(memory, &size, (own.packing.trained + 1) * sizeof(double))
    return size + lay_out(own, w, 0, NULL if memory == NULL else memory + size, 0)


cdef int64_t memory_for_priors(Job* job) noexcept nogil:
    cdef const Job* prior = <Job*>job.bound.priors if has_priors(job) else NULL
    cdef Job own
    cdef Worker measuring
    cdef int64_t size = 0
    while prior != NULL:
        size, prior = max(size, lay_out_prior(prior, &own, &measuring, NULL)), <Job*>prior.bound.priors
    return size


cdef void add_priors(Job* job, Worker* w) noexcept nogil:
    """If the loss is a sum, each batch and window takes its share, so that an epoch has the priors once."""
    cdef const Job* prior = <Job*>job.bound.priors
    cdef double share = <double>job.now.batch_size / job.bound.trials / window_count(job) if job.net.sums_trials else 1
    cdef double* gradient
    cdef int64_t member, n, place
    cdef Job own
    cdef Worker helper
    while prior != NULL:
        memset(&helper, 0, sizeof(Worker))
        helper.crew = w.crew
        lay_out_prior(prior, &own, &helper, w.prior_memory)
        own.now.group_size = 1
        for member in range(job.now.group_size):
            for n in range(own.packing.trained):
                store(
                    job.net.is_double, own.ensemble.states, n,
                    load(job.net.is_double, weights_of(job, member), own.packing.borrowed[n]),
                )
            choose_batch(&own, 0)
            run_batch(&own, &helper)
            job.results.scores[member].loss += share * own.results.scores.loss
            gradient = job.results.gradients + member * (job.packing.trained + 1)
            for n in range(own.packing.trained if wants_gradient(job) else 0):
                place = own.packing.borrowed[n]
                if place < job.packing.trained:
                    gradient[place] += share * own.results.gradients[n]
        release(&helper)
        prior = <Job*>prior.bound.priors
