// What the back ends' tests share.
import { redis } from '../support/redis.mjs'
import { until } from '../support/wait.mjs'

export const MiB = 1 << 20

/** A Redis with extra `args`, until the test ends. */
export async function redisFor(t, ...args) {
  const server = await redis({ args })
  t.after(() => server.stop())
  return server
}

export const untilNotReady = (child) => until(`${child.name} to be not ready`, async () => (await child.status('/readyz')) === 503)

/** The lines of a process's log that start or end an outage of `service`. */
export const outageLines = (child, service) => child.log.split('\n').filter((line) => line.includes('answering') && line.includes(`service="${service}`))
