groups:
  - name: simyard
    rules:
      # With service discovery, a service that has no pods has no targets, and so no `up` series.
      - alert: ServiceDown
        expr: >
          up{job=~"simyard-.*"} == 0
          or absent(up{job="simyard-env-server"})
          or absent(up{job="simyard-learner"})
          or absent(up{job="simyard-evaluator"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} does not answer, or has no instance."

      - alert: DatabaseDown
        expr: simyard_evaluator_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The evaluator cannot reach its job database.

      # No attempt may last more than 20 minutes.
      - alert: StalledQueue
        expr: >
          simyard_evaluator_queue_age_seconds > 1500
          and increase(simyard_evaluator_shards_done_total[25m]) == 0
        labels: { severity: critical }
        annotations:
          summary: Jobs are waiting, and no shard has been finished for 25 minutes.

      - alert: DeadWorker
        expr: simyard_evaluator_silent_workers > 0 or simyard_evaluator_slots == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A worker has stopped reporting in, or there is none.

      - alert: StalledLearner
        expr: simyard_learner_progress < 1 and changes(simyard_learner_updates[5m]) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A run is in progress, but has made no update for 10 minutes.

      - alert: WaitingLearner
        expr: simyard_learner_waiting > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A run has waited 5 minutes for an env server, the evaluator or the run store.

      - alert: LastFarBelowBest
        expr: >
          max without (checkpoint) (simyard_learner_merit{checkpoint="best"})
          - max without (checkpoint) (simyard_learner_merit{checkpoint="last"})
          > 0.25 * abs(max without (checkpoint) (simyard_learner_merit{checkpoint="best"}))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The latest checkpoints score over a quarter below the run's best.

      # The first clause leaves out runs whose gate is a rule, and so was never learned.
      - alert: CollapsedGate
        expr: >
          max_over_time(simyard_evaluator_run_score{metric="learned_open_rate"}[6h]) > 0
          and on (instance, run) (
            simyard_evaluator_run_score{metric="learned_open_rate"} < 0.001
            or simyard_evaluator_run_score{metric="open_rate"} > 0.99
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The learned gate of {{ $labels.run }} never opens, or never shuts."

      - alert: DeadMessages
        expr: simyard_evaluator_jobs{state="dead"} > 0 or simyard_evaluator_dead_messages > 0
        labels: { severity: warning }
        annotations:
          summary: There are dead jobs, or refused messages on simyard.jobs.dead.
