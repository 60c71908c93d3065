// The back ends that a run can be on. Nothing else in the storm names one.
import { deployment } from '../support/deployment.mjs'
import { memcached } from '../support/memcached.mjs'

/** `deploy(t, env)` gives a deployment with a gateway that takes the hints. Its store holds `storeMiB`. */
export const BACKENDS = {
  rabbit: {
    storeMiB: 1024,
    async deploy(t, env) {
      const store = await memcached({ args: ['-m', this.storeMiB] })
      t.after(store.stop)
      return deployment(t, { gateways: 1, env: { ...env, MEMCACHE_SERVERS: store.address } })
    },
  },
  redis: { storeMiB: 128, deploy: (t, env) => deployment(t, { backend: 'redis', gateways: 1, env }) },
  embedded: { storeMiB: 128, deploy: (t, env) => deployment(t, { backend: 'memory', hints: 'gateway', env }) },
  file: { storeMiB: 128, deploy: (t, env) => deployment(t, { backend: 'file', hints: 'gateway', env }) },
}
