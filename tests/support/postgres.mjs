// A private PostgreSQL on loopback.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { freePort, listening } from './ports.mjs'
import { run, start } from './processes.mjs'

const DEBIAN = '/usr/lib/postgresql'
const USER = 'sidefetch'
const PASSWORD = 'database-password-canary'
const SETTINGS = ['listen_addresses=127.0.0.1', 'unix_socket_directories=', 'fsync=off', 'shared_buffers=16MB', 'max_connections=200']

// PostgreSQL refuses to run as root.
const isRoot = process.getuid() === 0
const asOwner = isRoot ? ['setpriv', '--reuid=postgres', '--regid=postgres', '--clear-groups'] : []

/** From Debian's newest version, else from PATH. */
function program(name) {
  const versions = fs.existsSync(DEBIAN) ? fs.readdirSync(DEBIAN).sort((a, b) => b - a) : []
  return versions.map((version) => `${DEBIAN}/${version}/bin/${name}`).find(fs.existsSync) ?? name
}

/**
 * Starts PostgreSQL: `{ port, password, createDatabase(), behindPgBouncer(), stop(), start() }`. Its data outlives `stop`.
 * A database is `{ url, sql(text) }`.
 */
export async function postgres() {
  // Not a `scratchDir`, which only this process's user may enter.
  const home = fs.mkdtempSync(path.join(os.tmpdir(), 'sidefetch-postgres-'))
  process.on('exit', () => fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 }))
  const port = await freePort()
  const options = { cwd: home, env: { PATH: process.env.PATH, LC_ALL: 'C' } }
  const urlOf = (name) => `postgres://${USER}:${PASSWORD}@127.0.0.1:${port}/${name}`

  async function succeed(command) {
    const { code, stdout, log } = await run(command, options)
    if (code !== 0) throw new Error(`${command.join(' ')} failed:\n${log}`)
    return stdout
  }
  const sql = (name, text) => succeed([program('psql'), '--no-psqlrc', '--quiet', '--tuples-only', '--no-align', '--command', text, urlOf(name)])

  fs.writeFileSync(`${home}/password`, PASSWORD)
  if (isRoot) await succeed(['chown', '-R', 'postgres:', home])
  await succeed([...asOwner, program('initdb'), '--no-sync', '--encoding=UTF8', '--auth=scram-sha-256', `--username=${USER}`, '--pwfile=password', 'data'])

  let child
  let databases = 0
  const server = {
    port,
    password: PASSWORD,
    async start() {
      child = start([...asOwner, program('postgres'), '-D', 'data', '-p', port, ...SETTINGS.flatMap((setting) => ['-c', setting])], options)
      await child.until('PostgreSQL accepts connections', () => child.log.includes('ready to accept connections'), 60)
    },
    /** Ends every session, and gives back the shared memory that SIGKILL would leave behind. */
    stop: () => child.kill('SIGINT'),
    /** Puts PgBouncer, pooling by transaction, in front of a database for the test `t`. Gives the URL to use in its place. */
    async behindPgBouncer(t, url) {
      const pooled = Object.assign(new URL(url), { port: await freePort() })
      const settings = `listen_addr = 127.0.0.1\nlisten_port = ${pooled.port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1`
      fs.writeFileSync(`${home}/pgbouncer.ini`, `[databases]\n* = host=127.0.0.1 port=${port} user=${USER} password=${PASSWORD}\n[pgbouncer]\n${settings}\n`)
      const bouncer = start([...asOwner, 'pgbouncer', 'pgbouncer.ini'], { ...options, env: { PATH: `${process.env.PATH}:/usr/sbin` } })
      t.after(() => bouncer.kill())
      await bouncer.until('PgBouncer listens', () => listening(pooled.port))
      return pooled.href
    },
    async createDatabase() {
      const name = `test${++databases}`
      await sql('postgres', `CREATE DATABASE ${name}`)
      return { url: urlOf(name), sql: (text) => sql(name, text) }
    },
  }
  await server.start()
  return server
}
