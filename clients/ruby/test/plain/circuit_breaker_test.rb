# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class CircuitBreakerTest < Minitest::Test
  Breaker = Sidefetch::Transports::CircuitBreaker
  # A call that waited this long would outlast the test run.
  FOR_EVER = 3600

  def setup
    @release = Queue.new
    @logger = Sidefetch.config.logger
    Sidefetch.config.logger = Logger.new(@log = StringIO.new)
  end

  def teardown
    @release.close
    @breaker&.flush(FOR_EVER)
    Sidefetch.config.logger = @logger
  end

  def test_a_hung_service_costs_a_page_one_timeout_and_one_probe_which_are_under_250_ms
    share = 1 + Breaker::PROBE_SLICES.fdiv(Breaker::SLICES)
    @breaker = Breaker.new("the service", 0.01)
    calls = Queue.new
    7.times { assert_nil(attempt { calls.push(true) && @release.pop }) }
    @release.close
    @breaker.flush(FOR_EVER)

    assert_equal 2, calls.size
    assert_operator Sidefetch::Configuration.new({}).read_timeout * share, :<, 0.25
  end

  def test_the_first_call_after_the_service_returns_gets_its_answer
    @breaker = Breaker.new("the service", FOR_EVER)
    3.times { assert_nil(attempt { raise Errno::ECONNREFUSED }) }

    assert_equal(:answer, attempt { :answer })
    assert_equal ["is unavailable", "is back"], @log.string.scan(/is unavailable|is back/)
  end

  def test_a_caller_that_waits_long_after_a_blip_keeps_nobody_out
    @breaker = Breaker.new("the service", FOR_EVER)
    attempt { raise Errno::ECONNRESET }
    holding = Queue.new
    waiter = Thread.new { attempt(hold: FOR_EVER) { holding.push(true) && @release.pop } }
    holding.pop

    assert_equal(:stored, attempt { :stored })
    @release << :awaited

    assert_equal :awaited, waiter.value
  end

  def test_an_answer_that_has_begun_may_take_longer_than_the_timeout
    @breaker = Breaker.new("the service", 0.1)
    answer = attempt do |call|
      call.answering = true
      sleep 0.3
      :large
    end

    assert_equal [:large, ""], [answer, @log.string]
  end

  private

  def attempt(...)
    @breaker.call(...)
  rescue Sidefetch::Unavailable
    nil
  end
end
