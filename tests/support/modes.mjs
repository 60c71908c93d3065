// Rules that hold with RabbitMQ and memcached, and without them.
import { describe } from 'node:test'
import { deployment } from './deployment.mjs'

/** Declares a suite's tests twice. `body(deploy)` gets a `deployment` for a worker on real servers, then for embedded `serve`. */
export function describeInBothModes(name, body, { concurrency = 4 } = {}) {
  describe(name, { concurrency: true }, () => {
    for (const [mode, embedded] of [['on RabbitMQ and memcached', false], ['embedded', true]]) {
      describe(mode, { concurrency }, () => body((t, options) => deployment(t, { ...options, embedded })))
    }
  })
}
