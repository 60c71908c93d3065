// RabbitMQ servers on loopback.
import fs from 'node:fs'
import path from 'node:path'
import amqp from 'amqplib'
import { freePort, listening } from './ports.mjs'
import { run, scratchDir, start } from './processes.mjs'

/** RABBITMQ_SERVER, else Debian's start script. */
export const USUAL_SCRIPT = process.env.RABBITMQ_SERVER ?? '/usr/lib/rabbitmq/bin/rabbitmq-server'
const LOOPBACK_ONLY = '-kernel inet_dist_use_interface {127,0,0,1}'
// Erlang's schedulers spin while idle, which takes the cores that the tests need.
const NO_SPINNING = '+sbwt none +sbwtdcpu none +sbwtdio none'

/**
 * Starts a private RabbitMQ: `{ url, port, stop(), start(), ctl(...args), close() }`. Its data outlives `stop`.
 * `config` is added to rabbitmq.conf. `script` is the start script of another RabbitMQ build.
 */
export async function rabbitmq({ config = '', script = USUAL_SCRIPT } = {}) {
  const home = scratchDir('rabbitmq')
  const [port, distPort, epmdPort] = [await freePort(), await freePort(), await freePort()]
  fs.writeFileSync(`${home}/plugins`, '[].')
  fs.writeFileSync(`${home}/rabbitmq.conf`, `listeners.tcp.1 = 127.0.0.1:${port}\n${config}\n`)
  const env = {
    HOME: home,
    LANG: 'C.UTF-8',
    PATH: `${path.dirname(script)}:${process.env.PATH}`,
    ERL_CRASH_DUMP_SECONDS: '0',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: epmdPort,
    RABBITMQ_NODENAME: `test${port}@localhost`,
    RABBITMQ_DIST_PORT: distPort,
    RABBITMQ_CONFIG_FILE: `${home}/rabbitmq.conf`,
    RABBITMQ_ENABLED_PLUGINS_FILE: `${home}/plugins`,
    RABBITMQ_MNESIA_BASE: `${home}/data`,
    RABBITMQ_LOG_BASE: `${home}/log`,
    RABBITMQ_PID_FILE: `${home}/pid`,
    RABBITMQ_CTL_ERL_ARGS: `${LOOPBACK_ONLY} ${NO_SPINNING}`,
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: `${LOOPBACK_ONLY} ${NO_SPINNING}`,
  }
  // Erlang would otherwise start a daemon of its own, which nothing stops.
  const epmd = start(['epmd'], { env })
  await epmd.until('epmd listens', () => listening(epmdPort))

  let child
  const server = {
    port,
    url: `amqp://guest:guest@127.0.0.1:${port}/%2f`,
    async start() {
      child = start([script], { env, cwd: home })
      await child.until('RabbitMQ accepts a login', () => amqp.connect(server.url).then((link) => link.close()).then(() => true), 120)
    },
    /** An orderly stop; pass 'SIGKILL' for a crash. */
    stop: (signal = 'SIGTERM') => child.kill(signal),
    /** Runs rabbitmqctl and resolves to its output. */
    async ctl(...args) {
      const { code, stdout, log } = await run([path.join(path.dirname(script), 'rabbitmqctl'), '--quiet', ...args], { env, cwd: home })
      if (code !== 0) throw new Error(`rabbitmqctl ${args[0]} failed:\n${log}`)
      return stdout
    },
    close: () => Promise.all([child.kill(), epmd.kill()]),
    unref: () => [child, epmd].forEach((each) => each.unref()),
  }
  await server.start()
  return server
}

let shared

/** The URL of the RabbitMQ that tests share: TEST_AMQP_URL, else a private one that lasts as long as this process. */
export async function sharedAmqpUrl() {
  if (process.env.TEST_AMQP_URL) return process.env.TEST_AMQP_URL
  shared ??= rabbitmq().then((server) => {
    server.unref()
    return server.url
  })
  return shared
}
