// Child processes and scratch files, none of which outlive the test process.
import { spawn } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { until } from './wait.mjs'

const LOG_LIMIT = 2_000_000
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'sidefetch-test-'))
const running = new Set()

process.on('exit', () => {
  for (const child of running) child.signal('SIGKILL')
  fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 5 })
})
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => process.exit(1))

/** The top of the checkout. */
export const root = path.resolve(import.meta.dirname, '../..')

/** A new empty directory, removed at exit. */
export function scratchDir(name) {
  return fs.mkdtempSync(path.join(scratch, `${name}-`))
}

class Child {
  /** Standard output and standard error, interleaved. */
  log = ''
  stdout = ''
  stderr = ''
  #process

  constructor([command, ...args], { env = process.env, cwd }) {
    this.name = [path.basename(command), ...args].join(' ')
    // A process group of its own lets a signal reach what a start script spawned.
    this.#process = spawn(command, args.map(String), { env, cwd, detached: true, stdio: ['ignore', 'pipe', 'pipe'] })
    this.pid = this.#process.pid
    for (const stream of ['stdout', 'stderr']) {
      this.#process[stream].setEncoding('utf8').on('data', (text) => {
        for (const field of [stream, 'log']) this[field] = (this[field] + text).slice(-LOG_LIMIT)
      })
    }
    running.add(this)
    this.#process.on('error', (error) => (this.log += error.message))
    /** Resolves to the exit code, or the name of the fatal signal, once all output is read. */
    this.exited = new Promise((resolve) => {
      this.#process.on('close', (code, signal) => {
        running.delete(this)
        resolve(code ?? signal)
      })
    })
  }

  get running() {
    return running.has(this)
  }

  signal(name) {
    if (!this.running || !this.pid) return
    try {
      process.kill(-this.pid, name)
    } catch (error) {
      if (error.code !== 'ESRCH') throw error
    }
  }

  /** Sends a signal and resolves as `exited` does. */
  kill(name = 'SIGKILL') {
    this.signal(name)
    return this.exited
  }

  /** As `until`, but gives up with the log as soon as the process has exited. */
  async until(what, probe, seconds) {
    const value = await until(what, () => !this.running || probe(), seconds)
    if (!this.running) throw new Error(`${this.name} exited before ${what}:\n${this.log.slice(-4000)}`)
    return value
  }

  /** Lets the test process exit while this one runs. */
  unref() {
    for (const handle of [this.#process, this.#process.stdout, this.#process.stderr]) handle.unref()
  }

  /** The most memory that the process has had resident. */
  peakMiB() {
    return Number(fs.readFileSync(`/proc/${this.pid}/status`, 'utf8').match(/VmHWM:\s+(\d+)/)[1]) / 1024
  }
}

/** Starts `[command, ...args]`. `env` is the whole environment, by default this process's. */
export function start(command, options = {}) {
  return new Child(command, options)
}

/** Runs a command to its end, killing it after `seconds`. Resolves to `{ code, stdout, stderr, log }`. */
export async function run(command, { seconds = 60, ...options } = {}) {
  const child = start(command, options)
  const timer = setTimeout(() => child.signal('SIGKILL'), seconds * 1000)
  const code = await child.exited
  clearTimeout(timer)
  return { code, stdout: child.stdout, stderr: child.stderr, log: child.log }
}
