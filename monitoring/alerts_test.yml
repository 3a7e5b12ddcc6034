# promtool test rules monitoring/alerts_test.yml
# In each case the instance "ill" must raise the alert, and those beside it must not.
rule_files:
  - alerts.yml

tests:
  - name: a service or the database is down
    interval: 1m
    input_series:
      - { series: 'up{job="simyard-learner", instance="ill"}', values: 0x10 }
      - { series: 'up{job="simyard-learner", instance="blip"}', values: 1 1 1 1 0 0 1x5 }
      - { series: 'up{job="other", instance="foreign"}', values: 0x10 }
      - { series: 'simyard_evaluator_database_up{instance="ill"}', values: 0x10 }
      - { series: 'simyard_evaluator_database_up{instance="well"}', values: 1x10 }
    promql_expr_test:
      # These cases leave services out. The next one tests the alerts for that, which have no instance.
      - expr: &firing >
          count by (alertname, instance) (
            ALERTS{alertstate="firing"} unless ALERTS{alertname="ServiceDown", instance=""}
          )
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="ServiceDown", instance="ill"}', value: 1 }
          - { labels: '{alertname="DatabaseDown", instance="ill"}', value: 1 }

  - name: a service has no pods
    interval: 1m
    input_series:
      - { series: 'up{job="simyard-env-server", instance="scaled to zero"}', values: 1 1 stale }
      - { series: 'up{job="simyard-evaluator", instance="old pod"}', values: 1 1 1 stale }
      - { series: 'up{job="simyard-evaluator", instance="new pod"}', values: _ _ _ _ 1x6 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="ServiceDown", job="simyard-env-server"}', value: 1 }
          - { labels: '{alertname="ServiceDown", job="simyard-learner"}', value: 1 }

  - name: the queue stalls
    interval: 1m
    input_series:
      - { series: 'simyard_evaluator_queue_age_seconds{instance="ill"}', values: 0+60x30 }
      - { series: 'simyard_evaluator_shards_done_total{instance="ill"}', values: 7x30 }
      - { series: 'simyard_evaluator_queue_age_seconds{instance="long"}', values: 0+60x30 }
      - { series: 'simyard_evaluator_shards_done_total{instance="long"}', values: 7+1x30 }
      - { series: 'simyard_evaluator_queue_age_seconds{instance="idle"}', values: 0x30 }
      - { series: 'simyard_evaluator_shards_done_total{instance="idle"}', values: 7x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StalledQueue", instance="ill"}', value: 1 }

  - name: a worker dies
    interval: 1m
    input_series:
      - { series: 'simyard_evaluator_silent_workers{instance="ill"}', values: 0 1x9 }
      - { series: 'simyard_evaluator_slots{instance="ill"}', values: 8 4x9 }
      - { series: 'simyard_evaluator_slots{instance="ill, with none"}', values: 0x10 }
      - { series: 'simyard_evaluator_silent_workers{instance="well"}', values: 0x10 }
      - { series: 'simyard_evaluator_slots{instance="well"}', values: 2x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="DeadWorker", instance="ill"}', value: 1 }
          - { labels: '{alertname="DeadWorker", instance="ill, with none"}', value: 1 }

  - name: the learner stalls
    interval: 1m
    input_series:
      - { series: 'simyard_learner_progress{instance="ill"}', values: 0.5x20 }
      - { series: 'simyard_learner_updates{instance="ill"}', values: 1 2 3 4x17 }
      - { series: 'simyard_learner_progress{instance="well"}', values: 0.5x20 }
      - { series: 'simyard_learner_updates{instance="well"}', values: 1+1x20 }
      - { series: 'simyard_learner_progress{instance="awaiting its scores"}', values: 1x20 }
      - { series: 'simyard_learner_updates{instance="awaiting its scores"}', values: 9x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StalledLearner", instance="ill"}', value: 1 }

  - name: the last checkpoint falls far below the best
    interval: 1m
    input_series:
      - { series: 'simyard_learner_merit{instance="ill", checkpoint="best"}', values: 0.8x20 }
      - { series: 'simyard_learner_merit{instance="ill", checkpoint="last"}', values: 0.5x20 }
      - { series: 'simyard_learner_merit{instance="well", checkpoint="best"}', values: 0.8x20 }
      - { series: 'simyard_learner_merit{instance="well", checkpoint="last"}', values: 0.7x20 }
      - { series: 'simyard_learner_merit{instance="minimising", checkpoint="best"}', values: -35x20 }
      - { series: 'simyard_learner_merit{instance="minimising", checkpoint="last"}', values: -37x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="LastFarBelowBest", instance="ill"}', value: 1 }

  - name: a gate collapses
    interval: 1m
    input_series:
      - series: simyard_evaluator_run_score{instance="ill", run="shut", metric="learned_open_rate"}
        values: 0.3 0.1 0x18
      - series: simyard_evaluator_run_score{instance="ill", run="open", metric="learned_open_rate"}
        values: 0.8x20
      - series: simyard_evaluator_run_score{instance="ill", run="open", metric="open_rate"}
        values: 1x20
      - series: simyard_evaluator_run_score{instance="well", run="a", metric="learned_open_rate"}
        values: 0.1x20
      - series: simyard_evaluator_run_score{instance="ruled", run="b", metric="learned_open_rate"}
        values: 0x20
      - series: simyard_evaluator_run_score{instance="ruled", run="b", metric="open_rate"}
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CollapsedGate", instance="ill"}', value: 2 }

  - name: jobs or messages die
    interval: 1m
    input_series:
      - { series: 'simyard_evaluator_jobs{instance="ill", state="dead"}', values: 0 1 1 }
      - { series: 'simyard_evaluator_dead_messages{instance="ill"}', values: 0 3 3 }
      - { series: 'simyard_evaluator_jobs{instance="well", state="failed"}', values: 0 1 1 }
      - { series: 'simyard_evaluator_dead_messages{instance="well"}', values: 0 0 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="DeadMessages", instance="ill"}', value: 2 }

  - name: a run waits out a long outage
    interval: 1m
    input_series:
      - { series: 'simyard_learner_waiting{instance="ill"}', values: 0 1x9 }
      - { series: 'simyard_learner_waiting{instance="well"}', values: 0 1 1 1 0 0 0 1 1 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="WaitingLearner", instance="ill"}', value: 1 }
