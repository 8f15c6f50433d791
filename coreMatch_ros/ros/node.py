"""The /coreMatch node: its parameters, services and lifecycle."""

import gc
import traceback
from collections.abc import Mapping
from typing import Any

from corematch_msgs.srv import Find
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from lifecycle_msgs.srv import ChangeState
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from std_srvs.srv import Trigger

from coreMatch_ros.errors import CoreMatchError
from coreMatch_ros.ros import diagnostics
from coreMatch_ros.ros.find_service import create_find_service
from coreMatch_ros.ros.parameters import declare_settings, follow_changes
from coreMatch_ros.ros.pipeline_runner import PipelineRunner
from coreMatch_ros.ros.result_publisher import ResultPublisher
from coreMatch_ros.ros.spinning import run_node

DIAGNOSTICS_SECONDS = 0.5
SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class MatcherNode(LifecycleNode):
    """Publishers and services exist in every state, so that consumers stay matched across a cleanup."""

    def __init__(self, **options: Any) -> None:
        super().__init__("coreMatch", **options)
        self._settings = declare_settings(self)
        self._runner: PipelineRunner | None = None
        self._transition_error: str | None = None
        self._state = "unconfigured"
        follow_changes(self, self._apply_changes)
        reject_invalid_transitions(self)

        self._results = ResultPublisher(self, self._settings)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_find_service(self, self._on_find)
        self.create_service(Trigger, "~/reset", self._on_reset)
        # A steady clock, so that a paused simulation still gets diagnostics.
        self.create_timer(DIAGNOSTICS_SECONDS, self._on_timer, clock=Clock(clock_type=ClockType.STEADY_TIME))

        self._startup_error: str | None = None
        if self._settings.autostart:
            if self.trigger_configure() == SUCCESS:
                self.trigger_activate()
            self._startup_error = self._transition_error

    @property
    def fatal(self) -> str | None:
        """The error that ends the process."""
        return self._startup_error or (self._runner.fatal if self._runner else None)

    def destroy_node(self) -> None:
        if self._runner:
            self._runner.destroy()
        if self.fatal:
            self._publish_diagnostics()
        super().destroy_node()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._runner = PipelineRunner(self, self._settings, self._results)
        except Exception as error:  # rclpy would discard it
            self._transition_error = str(error) if isinstance(error, CoreMatchError) else traceback.format_exc()
            self.get_logger().error(f"cannot configure: {self._transition_error}")
            return FAILURE
        self._transition_error, self._state = None, "inactive"
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._runner
        try:
            self._runner.activate()
        except RuntimeError as error:  # an invalid qos_overrides value, which rclpy would discard
            self._transition_error = str(error)
            self.get_logger().error(f"cannot activate: {error}")
            return FAILURE
        self._state = "active"
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._runner
        self._runner.deactivate()
        self._state = "inactive"
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._release_runner("unconfigured")

    def on_error(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._release_runner("unconfigured")

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._release_runner("finalized")

    def _release_runner(self, next_state: str) -> TransitionCallbackReturn:
        if self._runner:
            self._runner.destroy()
        self._runner, self._state = None, next_state
        gc.collect()  # reference cycles hold the network
        return SUCCESS

    def _apply_changes(self, changes: Mapping[str, Any]) -> None:
        self._settings = self._settings.changed(changes)
        if self._runner:
            self._runner.pipeline.configure(changes)

    async def _on_find(self, request: Any, _: Any) -> Any:
        if self._runner is None or self._state != "active":
            return Find.Response(status=Find.Response.STATUS_REFUSED, message=f"the node is {self._state}")
        return await self._runner.find_handler.handle_request(request)

    def _on_reset(self, *_: Any) -> Any:
        if self._runner is None:
            return Trigger.Response(success=False, message=f"the node is {self._state}")
        self._runner.intake.reset()
        return Trigger.Response(success=True)

    def _on_timer(self) -> None:
        if self._runner:
            self._runner.monitor_inputs()
        self._publish_diagnostics()

    def _publish_diagnostics(self) -> None:
        if runner := self._runner:
            subscriber_count = self._results.get_subscription_count()
            status = diagnostics.create_status(
                runner.pipeline, runner.intake, runner.images, subscriber_count, self.fatal
            )
        else:
            status = diagnostics.create_unconfigured_status(self._state, self._transition_error)
        status.name = self.get_fully_qualified_name()
        status.values.append(KeyValue(key="state", value=self._state))
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)


def reject_invalid_transitions(node: LifecycleNode) -> None:
    """rclpy raises in the executor, which ends the process, if a transition id is invalid in the current state."""
    (service,) = (service for service in node.services if service.srv_type is ChangeState)
    change_state = service.callback

    def on_request(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except RuntimeError as error:  # the base class of RCLError, which has no public name on Humble
            node.get_logger().warning(f"rejected lifecycle transition {request.transition.id}: {error}")
            return ChangeState.Response(success=False)

    service.callback = on_request


def main() -> None:
    run_node(MatcherNode)
