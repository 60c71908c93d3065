// Rules that hold on servers, and without them.
import { describe } from 'node:test'
import { DEFAULT_BACKENDS, deployment } from './deployment.mjs'

/** Declares a suite's tests twice. `body(deploy)` gets a `deployment` for a worker on real servers, then for embedded `serve`. */
export function describeInBothModes(name, body, { concurrency = 4 } = {}) {
  describe(name, { concurrency: true }, () => {
    for (const backend of Object.values(DEFAULT_BACKENDS)) {
      describe(`on ${backend}`, { concurrency }, () => body((t, options) => deployment(t, { ...options, backend })))
    }
  })
}
