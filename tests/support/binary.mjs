// The program under test.
import path from 'node:path'
import { freePort } from './ports.mjs'
import { root, run, start } from './processes.mjs'

/** SIDEFETCH_BIN, else the debug build. */
export const binary = path.resolve(root, process.env.SIDEFETCH_BIN ?? path.join(process.env.CARGO_TARGET_DIR ?? 'target', 'debug/sidefetch'))

// Nothing is inherited: a developer's AMQP_URL or proxy must not reach the process. An undefined value unsets.
const cleanEnv = (env) => ({ PATH: process.env.PATH, RUST_BACKTRACE: '1', ...env })

/** Runs `sidefetch ...args` to its end with only `env` set. Resolves to `{ code, stdout, stderr, log }`. */
export function sidefetch(args, env = {}) {
  return run([binary, ...args], { env: cleanEnv(env) })
}

/**
 * Starts `sidefetch ...args` on a free port. Gives the process, with `url`, `port`, `status(path)`, `ready()` and `metric(name)`.
 * `wrapper` is a command that execs it, such as `['prlimit', '--nofile=256']`.
 */
export async function launch(args, env = {}, port = undefined, wrapper = []) {
  port ??= await freePort()
  const child = start([...wrapper, binary, ...args], { env: cleanEnv({ SIDEFETCH_LISTEN: `127.0.0.1:${port}`, ...env }) })
  const url = `http://127.0.0.1:${port}`
  const get = (route, headers) => fetch(url + route, { headers, signal: AbortSignal.timeout(20_000) })
  return Object.assign(child, {
    url,
    port,
    async status(route) {
      const response = await get(route)
      await response.arrayBuffer()
      return response.status
    },
    ready: () => child.until(`${child.name} is ready`, async () => (await child.status('/readyz')) === 200, 60),
    metrics: async () => (await get('/metrics', { authorization: `Bearer ${env.SIDEFETCH_SECRET}` })).text(),
    /** The sum of a metric's samples. */
    async metric(name) {
      const samples = [...(await child.metrics()).matchAll(new RegExp(`^${name}(?:\\{.*\\})? (\\S+)$`, 'gm'))]
      if (samples.length === 0) throw new Error(`no metric ${name}`)
      return samples.reduce((sum, [, value]) => sum + Number(value), 0)
    },
  })
}
