# prometheus-adapter's configuration, which gives the workers' autoscaler the depth of the queue.
externalRules:
  - seriesQuery: simyard_evaluator_queue_depth
    resources: { namespaced: false }
    metricsQuery: max(<<.Series>>)
