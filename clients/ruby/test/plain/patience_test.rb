# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class PatienceTest < Minitest::Test
  # A call that waited this long would outlast the test run.
  FOR_EVER = 3600

  def test_a_hung_service_costs_a_page_one_read_timeout_and_that_is_under_250_ms
    assert_operator Sidefetch::Configuration.new({}).read_timeout, :<, 0.25
    during_a_hang do |patience, _release|
      calls = Queue.new
      5.times { assert_raises(Sidefetch::Unavailable) { patience.call(hold: FOR_EVER) { calls << true } } }

      assert_empty calls
    end
  end

  def test_calls_go_through_again_once_the_service_answers
    during_a_hang do |patience, release|
      release.close

      assert_equal :answer, eventually("an answer") { attempt { patience.call(hold: FOR_EVER) { :answer } } }
    end
  end

  private

  def during_a_hang
    release = Queue.new
    with_config(logger: Logger.new(nil)) do
      patience = Sidefetch::Transports::Patience.new("the service", 0.01)
      assert_raises(Sidefetch::Unavailable) { patience.call { release.pop } }
      yield patience, release
    ensure
      release.close
      patience.flush(FOR_EVER)
    end
  end

  def attempt
    yield
  rescue Sidefetch::Unavailable
    nil
  end
end
