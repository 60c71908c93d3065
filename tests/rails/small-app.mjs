// A Rails app of three pages that runs its own daemon, for the tests and the benchmark.
import fs from 'node:fs'
import { binary } from '../support/binary.mjs'
import { root, run, scratchDir } from '../support/processes.mjs'
import { gemDir, rubyEnv, server } from './support.mjs'

// With a fallback that no test outlasts, only a hint can fill a hole.
const ENV = {
  RAILS_ENV: 'production',
  RUBYLIB: `${gemDir}/lib`,
  SIDEFETCH_BIN: binary,
  SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8',
  SIDEFETCH_POLL_FALLBACK: '10m',
  SIDEFETCH_READ_TIMEOUT: '5s',
}

/** A new copy of the app's files. Its storage/ is `volume` if that is given. */
export function smallAppDir(volume = scratchDir('volume')) {
  const dir = scratchDir('small-app')
  fs.cpSync(`${root}/tests/rails/small-app`, dir, { recursive: true })
  fs.symlinkSync(volume, `${dir}/storage`)
  return dir
}

/** Each live process as `{ pid, parent, command }`. */
function processes() {
  return fs.readdirSync('/proc').filter(Number).flatMap((pid) => {
    try {
      const [state, parent] = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ')
      return state === 'Z' ? [] : [{ pid: Number(pid), parent: Number(parent), command: fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8') }]
    } catch {
      return [] // It has just ended.
    }
  })
}

export const isAlive = (pid) => processes().some((each) => each.pid === pid)

/** The daemons that descend from process `pid`. */
export function daemonsOf(pid, all = processes()) {
  return all.filter(({ parent }) => parent === pid).flatMap((child) => (child.command.endsWith('\0serve\0') ? [child] : daemonsOf(child.pid, all)))
}

/**
 * Starts the app under Puma. Gives the process, with `dir`, `hole(url)` for a page's address, `result(url)` for what
 * `Sidefetch.get` gives, `answer(url)` to wait for its body, and `daemon()` to wait for the daemon.
 */
export async function smallApp(t, env = {}, dir = smallAppDir()) {
  const app = await server(t, () => ['puma'], { cwd: dir, env: { ...ENV, ...env } })
  const page = (name, url) => `${app.url}/${name}?url=${encodeURIComponent(url)}`
  await app.until('the app answers', async () => (await fetch(`${app.url}/plain`)).ok, 90)
  return Object.assign(app, {
    dir,
    hole: (url) => page('hole', url),
    result: async (url) => (await fetch(page('json', url))).json(),
    answer: (url) => app.until(`an answer from ${url}`, async () => (await app.result(url)).body),
    daemon: () => app.until('a daemon runs', () => daemonsOf(app.pid)[0]),
  })
}

/** Runs Ruby in the app at `dir`, as a console or a job would. */
export function runIn(dir, script, env = {}) {
  return run(['ruby', '-r./config/environment', '-e', script], { cwd: dir, env: rubyEnv({ ...ENV, ...env }) })
}

/** Runs Puma in a new copy of the app until it ends by itself. */
export const runPuma = (env) => run(['puma'], { cwd: smallAppDir(), env: rubyEnv({ ...ENV, PORT: 0, ...env }) })
